"""The Gradio apps of `anyface demo` and `anyface gallery serve`."""
