"""Design files as editors save them."""

import pytest

from simstudy import InputError
from simstudy.design.files import load_design

TEXT = '''seed = 1
replications = 10
[population]
size = 50
model = """
y ~ 0.5*x  # Größe
x ~~ 1*x; y ~~ 1*y
"""
[analysis]
model = "y ~ b*x"
estimands = "b"
[methods.ml]
'''


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path, encoding, line_end):
    path = tmp_path / "design.toml"
    path.write_bytes(TEXT.encode())
    plain = load_design(path).model_dump()
    path.write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert load_design(path).model_dump() == plain


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_with_the_cure(tmp_path, encoding):
    (tmp_path / "design.toml").write_bytes(TEXT.encode(encoding))
    with pytest.raises(InputError, match="save it as UTF-8"):
        load_design(tmp_path / "design.toml")


def test_a_label_beside_a_value_in_a_population_is_refused_with_the_cure(tmp_path):
    (tmp_path / "design.toml").write_text(TEXT.replace("0.5*x", "0.5*b*x"), encoding="utf-8")
    with pytest.raises(InputError, match=r"unknown name 'b'.*delete any label"):
        load_design(tmp_path / "design.toml")
