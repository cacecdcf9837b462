"""A local page on which a person accepts, corrects or discards labels."""
