"""The linear SVM that the commands offer as a baseline."""

from nearkin.svm.classifier import LinearSVM

__all__ = ["LinearSVM"]
