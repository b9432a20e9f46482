"""Used only by search/catalog.py."""

from collections.abc import Iterable

from structclip.images import ImageFile, UnresolvedImage
from structclip.sources.table_store import TableStore
from structclip.storage import StoragePath


class ImageLookup(TableStore):
    def resolve_paths(self, file: StoragePath, paths: Iterable[str]) -> dict[str, ImageFile | UnresolvedImage]:
        resolver, base_directories = self.get_resolver(file)
        return resolver.resolve_paths(paths, base_directories)
