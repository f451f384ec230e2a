"""The chart, the alerts, the page and the command line, as a platform team meets them."""
