"""Reading users' files into rows and labels, and saving and loading fitted models."""

lazy from nearkin.data.dataset import Dataset
lazy from nearkin.data.datasets import DATASET_NAMES, is_cached
lazy from nearkin.data.model_file import SavedModel, load, open_model, save
lazy from nearkin.data.reading import read, read_batches
lazy from nearkin.data.schema import Column, Schema
lazy from nearkin.data.task import infer_task

__all__ = [
    "DATASET_NAMES",
    "Column",
    "Dataset",
    "SavedModel",
    "Schema",
    "infer_task",
    "is_cached",
    "load",
    "open_model",
    "read",
    "read_batches",
    "save",
]
