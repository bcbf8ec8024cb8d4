from html.parser import HTMLParser

from tests.helpers import write_jsonl
from toolkit.study.compare import compare

MARKUP = '<script>alert(1)</script><img src="x"> {{ 7 * 7 }} $x^$'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_says_how_it_was_judged(tiny_demo):
    page = Page(tiny_demo / "report.html")
    assert "svg" in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert not page.tags & {"script", "link", "img", "iframe"}
    assert "VEA was planted" in page.text
    assert "Patterns, not an LLM, judged VEA" in page.text


def test_users_text_stays_text_and_missing_numbers_are_not_zeros(tmp_path):
    lines = [
        {"prompt_id": name, "prompt_set": name, "vea": True, "refusal": None} for name in (MARKUP, "plain")
    ]
    verdicts = write_jsonl(tmp_path / "<b>.jsonl", lines)
    compare(verdicts, verdicts, tmp_path / "out")
    page = Page(tmp_path / "out" / "report.html")
    assert MARKUP in page.text
    assert not page.tags & {"script", "img", "b"}
    assert "The difference in refusal is not estimable" in page.text
