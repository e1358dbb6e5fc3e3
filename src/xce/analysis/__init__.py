"""What-if studies: metrics, comparisons and the report."""
