"""Self-contained HTML reports. `page` renders them from templates; the other modules prepare their parts."""
