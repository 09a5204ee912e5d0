//! One HTML file that shows a comparison.
