"""Errors, the robustness studies, figures, and the comparison with the paper."""
