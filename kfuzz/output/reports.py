"""The files that a finished run writes for people and for CI."""

from kfuzz.output import html, junit, markdown

REPORTS = {"report.html": html.render, "junit.xml": junit.render, "summary.md": markdown.render}
