"""The runtimes that execute ONNX graphs."""
