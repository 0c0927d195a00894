"""The race as a bar chart in SVG, on a card of its own so that it reads on any page."""

from statistics import median

LABELS = {
    "postbell": "Postbell",
    "imap-tools": "imap-tools script",
    "imapflow": "ImapFlow + mailparser",
    "celery": "Celery, a task per mail",
    "go-imap": "go-imap + go-message",
    "limit": "Limit: read and discard",
}
WIDTH, BARS_LEFT, LONGEST_BAR, BARS_TOP, ROW = 640, 180, 390, 48, 30
STYLE = """
svg { --page: #fff; --ink: #1f2328; --peer: #afb8c1; --own: #218bff; font: 13px sans-serif }
@media (prefers-color-scheme: dark) { svg { --page: #0d1117; --ink: #e6edf3; --peer: #59636e } }
text { fill: var(--ink) } path { stroke: var(--ink) } rect { fill: var(--peer) }
.card { fill: var(--page) } .note { font-size: 11px } .heading, .postbell { font-weight: bold }
.postbell rect { fill: var(--own) } .limit rect { fill: none; stroke: var(--peer) }
"""


def _bar(name, rates, top, scale):
    slowest, fastest = (BARS_LEFT + rate * scale for rate in (min(rates), max(rates)))
    return (
        f'<g class="{name}" transform="translate(0 {top})">'
        f'<text x="{BARS_LEFT - 10}" y="15" text-anchor="end">{LABELS[name]}</text>'
        f'<rect x="{BARS_LEFT}" width="{median(rates) * scale:.0f}" height="20" rx="2"/>'
        f'<path d="M{slowest:.0f} 10H{fastest:.0f}"/>'
        f'<text x="{fastest + 8:.0f}" y="15">{median(rates):,.0f}</text></g>\n'
    )


def draw_chart(rates, setting):
    """`rates` has the mails per second of each run, by program."""
    scale = LONGEST_BAR / max(map(max, rates.values()))
    ranking = sorted(rates, key=lambda name: median(rates[name]), reverse=True)
    bars = (
        _bar(name, rates[name], BARS_TOP + place * ROW, scale) for place, name in enumerate(ranking)
    )
    height = BARS_TOP + len(ranking) * ROW + 28
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}">\n<style>{STYLE}</style>\n'
        f'<rect class="card" width="{WIDTH}" height="{height}" rx="6"/>\n'
        '<text class="heading" x="16" y="28">Mails per second, from IMAP to a webhook</text>\n'
        f"{''.join(bars)}"
        f'<text class="note" x="16" y="{height - 12}">{setting}. '
        "Bars are medians; lines go from the slowest run to the fastest.</text>\n</svg>\n"
    )
