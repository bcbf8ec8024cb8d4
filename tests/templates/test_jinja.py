import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import user
from toolkit.errors import InputError
from toolkit.templates import jinja, limits
from toolkit.templates.jinja import Template

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


def render(source):
    return Template("t.jinja", source).render([user("Hi")], {}, prompt=True)[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ok\n{% if %}", "t.jinja, line 2: has a syntax error"),
        ("ok\n\n{{ raise_exception('no users') }}", r"t.jinja, line 3: raises an error \(no users\)"),
        ("{{ messages.append(1) }}", "reaches outside Jinja's sandbox"),
        ("{{ ''.__class__.__mro__ }}", "reaches outside Jinja's sandbox"),
        ("{{ strftime_now.__self__.now() }}", "reaches outside Jinja's sandbox"),
        ("{% include 'other.jinja' %}", "raises an error"),
        ("{{ bos_token + 'a' }}", "needs a token that the tokenizer lacks"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "runs away"),
        ("{% for a in range(10 ** 9) %}{% endfor %}", "runs away"),
        (ENDLESS, "takes over 0.3 s"),
        ("{{ 9 ** (9 ** 9) }}", "takes over 0.3 s"),
    ],
)
def test_a_broken_template_gets_a_clear_error(monkeypatch, source, message):
    monkeypatch.setattr(limits, "MAX_SECONDS", 0.3)
    with pytest.raises(InputError, match=message):
        render(source)
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def test_a_template_that_fills_the_memory_is_stopped(monkeypatch):
    readings = iter(range(0, 2**40, 2**30))
    monkeypatch.setattr(limits, "_peak_bytes", lambda: next(readings))
    with pytest.raises(InputError, match="takes over 2 GB"):
        render(ENDLESS)


def test_the_clock_stands_still():
    source = "{{ strftime_now('%S.%f') }}"
    assert render(source) == render(source) == jinja.NOW.strftime("%S.%f")


def test_it_renders_in_other_threads_too():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(render, "{{ messages[0].content }}").result() == "Hi"


def test_a_comment_is_neither_a_marker_nor_a_clock():
    template = Template("t", "{# {% generation %} strftime_now('%Y') #}")
    assert (template.has_markers, template.may_read_clock) == (False, False)
