"""The saved file.

Saving goes down this list, and loading comes back up.

- `recipe` cuts the panel and the options down to what the fit uses.
- `snapshots`, `panels`, `outlines` and `namespace` turn live objects into the records that `records` defines.
- `encoding` turns those into JSON and arrays.
- `files` writes the archive.

On the way up, `migration` brings an older file's records up to date, and `checking` refuses damaged ones.
"""
