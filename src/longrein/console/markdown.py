"""A model's Markdown as HTML that can do nothing: its own markup stays text, and an image is only a link."""

import re
from collections.abc import Sequence
from html import escape

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

from longrein.console.highlight import highlighted, lexer_for

LONGEST = 100_000
"""Characters. A longer text is shown as it is."""
_SAFE = re.compile(r"https?://|mailto:", re.IGNORECASE)
_OUTWARD = {"target": "_blank", "rel": "noopener noreferrer"}


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE.match(url))


def _code(code: str, language: str, attributes: str) -> str:
    lines = highlighted(code.removesuffix("\n").split("\n"), lexer_for(language=language[:40]))
    return "\n".join(
        "".join(f'<span class="{kind}">{escape(text)}</span>' if kind else escape(text) for kind, text in line)
        for line in lines
    )


def _link(renderer: RendererHTML, tokens: Sequence[Token], at: int, *_: object) -> str:
    return f"<a{renderer.renderAttrs(tokens[at].copy(attrs=tokens[at].attrs | _OUTWARD))}>"


def _image(renderer: RendererHTML, tokens: Sequence[Token], at: int, *_: object) -> str:
    link = Token("link_open", "a", 1, attrs={"href": tokens[at].attrs["src"]})
    return f"{_link(renderer, [link], 0)}Image: {escape(tokens[at].content or str(link.attrs['href']))}</a>"


def _cell(renderer: RendererHTML, tokens: Sequence[Token], at: int, *_: object) -> str:
    """The page's policy allows no style attribute."""
    side = str(tokens[at].attrs.get("style", "")).removeprefix("text-align:")
    return f'<{tokens[at].tag} class="{side}">' if side else f"<{tokens[at].tag}>"


_parser = _Markdown("js-default", {"html": False, "breaks": True, "highlight": _code, "maxNesting": 20})
for _name, _rule in ("link_open", _link), ("image", _image), ("th_open", _cell), ("td_open", _cell):
    _parser.add_render_rule(_name, _rule)


def as_html(text: str) -> str:
    return f'<p class="verbatim">{escape(text)}</p>' if len(text) > LONGEST else str(_parser.render(text))
