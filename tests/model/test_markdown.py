"""Reading Markdown."""

import codecs

import pytest

from runclerk.model import markdown


@pytest.mark.parametrize("bom", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_comment_in_front_matter_is_no_heading(bom, line_end):
    data = bom + b"---\n# one\n## two\nkey: value\n---\n## Real\n".replace(b"\n", line_end)
    assert markdown.headings(data) == [(2, "Real", data.index(b"## Real"))]
