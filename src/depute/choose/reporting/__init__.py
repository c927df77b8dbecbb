"""Results as sentences, tables and an HTML page."""
