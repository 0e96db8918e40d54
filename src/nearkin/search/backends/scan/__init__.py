"""Exact search by scanning quantized codes with SIMD microkernels, then reranking the candidates."""
