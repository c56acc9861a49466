"""Figures, movies, ParaView series and HTML reports."""
