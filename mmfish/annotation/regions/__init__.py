"""The page on which regions, counting lines and rulers are drawn."""
