"""Zero-shot models, loaded through transformers. OpenMMLab is not needed."""
