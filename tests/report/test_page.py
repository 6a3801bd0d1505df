from html.parser import HTMLParser

import numpy as np
from tasks import always, one_step

import offrl_torch as offrl


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += [data.strip()] if data.strip() and self.tags[-1] not in ("style", "title") else []


def test_the_verdict_comes_first_names_stay_text_and_nothing_is_fetched(tmp_path):
    actions = np.arange(400) % 2
    data = one_step(actions, actions + np.random.default_rng(0).normal(0, 0.1, 400))
    ranking = offrl.rank({"<b>x</b>": always([0.0, 1]), "=1+1 $x^$": always([1.0, 0]), 7: always([0.5, 0.5])}, data)
    page = Page(offrl.write_report(ranking, tmp_path / "report.html", title="<script>"))
    assert page.text[0] == "<script>"
    assert page.text[1].startswith("The best candidate, <b>x</b>, is better than the logging policy")
    assert page.text.count("<b>x</b>") == page.text.count("=1+1 $x^$") == 2  # in the plot and in the table
    assert f"{ranking.estimates[7].lower:.4g}" in page.text
    assert not {"b", "script"} & set(page.tags)
    assert page.tags.count("svg") == 3
    assert all(link.startswith(("#", "data:")) for link in page.links)
