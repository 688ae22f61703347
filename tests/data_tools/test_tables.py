import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from data_tools.files import read_text
from data_tools.tables import read_table, write_table


@given(st.lists(st.text("=+-@'\"\n,; a1é\t", max_size=5), min_size=1, max_size=5))
def test_text_stays_text_and_reads_back_unchanged(tmp_path, cells):
    write_table(tmp_path / "t.csv", pd.DataFrame({"image_id": cells, "=x": -1.5}))
    assert not pd.read_csv(tmp_path / "t.csv", dtype=str, keep_default_na=False)["image_id"].str.match(r"[=+\-@]").any()
    table = read_table(tmp_path / "t.csv", ["image_id"], strip=False)
    assert table["image_id"].tolist() == cells
    assert (table["=x"] == "-1.5").all()


@given(
    st.text(st.characters(min_codepoint=32, max_codepoint=0x9000), max_size=8),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_never_taken_for_a_code_page(tmp_path, text, encoding):
    (tmp_path / "t.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t.txt") == text
