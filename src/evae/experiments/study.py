"""The blind rating study of §6.2: a page for raters, and Table 2 from the files that they send back."""

import json
import random
import secrets
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from scipy import stats

from evae.data.names import folded
from evae.data.sheets.tables import read_tables
from evae.errors import EvaeError, check_range
from evae.experiments import interpolations
from evae.report import templating
from evae.report.files import Output

SCALE = ("The same", "Slightly different", "Somewhat different", "Very different", "Entirely different")
_COLUMNS = ("rater", "item", "rating")


def build(source: Path, page: Path, pairs: int, overwrite: bool = False) -> Path:
    """Writes the page, which holds no α, and beside it the key, which is returned."""
    by_alpha, key_path = interpolations.load(source), page.with_suffix(".key.json")
    check_range("pairs", pairs, 1, min(map(len, by_alpha.values())))
    if key_path.exists() and not overwrite:
        raise EvaeError(f"{key_path} already exists, and ratings made with it need it. Choose another name.")
    key, items = {}, []
    for alpha, tiles in by_alpha.items():
        for pair in tiles[:pairs]:
            code = "item-" + secrets.token_hex(6)
            key[code] = alpha
            items.append({"code": code, "picture": templating.inline(pair[random.sample(range(2), 2)])})
    items.sort(key=lambda item: item["code"])
    templating.write_page(Output(page, "a study", overwrite), "study.html", items=items, scale=SCALE)
    Output(key_path, "a key", overwrite).write(json.dumps(key, indent=1).encode())
    return key_path


def analyse(sheets: Sequence[Path], key_path: Path) -> dict[str, Any]:
    """Each rater counts once for each α, with the mean of their ratings."""
    try:
        key = dict(json.loads(key_path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise EvaeError(f"{key_path} is not the key that `evae study build` wrote.") from error
    ratings: dict[tuple[str, str], int] = {}
    for path in sheets:
        for line, (rater, item, rating) in _rows(path):
            if item not in key:
                raise EvaeError(f"{path}, line {line}: {item!r} is not in {key_path}. Is it from another study?")
            if rating not in ("1", "2", "3", "4", "5"):
                raise EvaeError(f"{path}, line {line}: a rating is a whole number from 1 to 5, not {rating!r}.")
            if ratings.setdefault((rater, item), int(rating)) != int(rating):
                raise EvaeError(f"{path}, line {line}: {rater!r} rates {item} twice. Give each rater their own name.")
    by_alpha: dict[str, dict[str, list[int]]] = {alpha: defaultdict(list) for alpha in key.values()}
    for (rater, item), score in ratings.items():
        by_alpha[key[item]][rater].append(score)
    groups = {
        alpha: [statistics.fmean(each) for each in raters.values()] for alpha, raters in by_alpha.items() if raters
    }
    if not groups:
        raise EvaeError("The files hold no ratings.")
    anova: dict[str, float] | str = "needs two values of α, and two raters who differ"
    if len(groups) > 1 and any(len(set(scores)) > 1 for scores in groups.values()):
        test, count = stats.f_oneway(*groups.values()), sum(map(len, groups.values()))
        freedom = {"df_between": len(groups) - 1, "df_within": count - len(groups)}
        anova = {"F": float(test.statistic), "p": float(test.pvalue), **freedom}
    means = {alpha: {"mean": statistics.fmean(scores), "raters": len(scores)} for alpha, scores in groups.items()}
    return {"raters": len({rater for rater, _ in ratings}), "ratings": len(ratings), "by_alpha": means, "anova": anova}


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    for table in read_tables(path):
        rows = {line: [*map(folded, row)] for line, row in table.items()} if isinstance(table, dict) else {}
        start = next((line for line, row in rows.items() if set(_COLUMNS) <= set(row)), None)
        if start is not None:
            header = rows[start]
            for line, row in rows.items():
                cells = [(row + [""] * len(header))[header.index(name)] for name in _COLUMNS]
                if line > start and any(cells[1:]) and row != header:
                    yield line, cells
            return
    raise EvaeError(f"{path} is not a file of ratings. It needs the columns {', '.join(_COLUMNS)}.")
