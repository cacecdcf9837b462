"""Registers every component. Configs name this module in `custom_imports`."""

import mmfish.codecs
import mmfish.datasets
import mmfish.engine
import mmfish.evaluation
import mmfish.models  # noqa: F401
