"""Readers for image files: in class directories, or listed in a table."""

lazy from nearkin.data.images.decoding import read_image
lazy from nearkin.data.images.directories import find_label_tables, open_image_directory
lazy from nearkin.data.images.listing import find_listed_images
lazy from nearkin.data.images.reader import ImageReader
lazy from nearkin.data.images.sources import ImageSource, is_image_path
lazy from nearkin.data.images.transforms import resize_images

__all__ = [
    "ImageReader",
    "ImageSource",
    "find_label_tables",
    "find_listed_images",
    "is_image_path",
    "open_image_directory",
    "read_image",
    "resize_images",
]
