"""The HTML report on a result of predict, measure or track."""
