"""Reading and writing labels, images, videos and results."""
