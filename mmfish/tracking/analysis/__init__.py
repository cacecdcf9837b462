"""Zone visits, line crossings, abundance and behavior, from consecutive parts of a rows table."""
