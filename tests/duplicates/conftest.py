from tests.sources.conftest import encode_image, make_image, make_jpeg, read_source, write_file, write_images

__all__ = ["encode_image", "make_image", "make_jpeg", "read_source", "write_file", "write_images"]
