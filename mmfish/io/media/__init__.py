"""Images, videos and cameras, decoded into frames."""
