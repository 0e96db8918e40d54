"""One module per family of table formats. `registry.TABLE_FORMATS` lists them all."""
