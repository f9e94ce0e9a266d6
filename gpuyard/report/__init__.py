"""What tables, plots and HTML reports share."""
