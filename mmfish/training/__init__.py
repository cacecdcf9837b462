"""Model selection, the time budget, resuming, validation and export around MMEngine's Runner."""
