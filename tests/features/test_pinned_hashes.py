"""Stored features and models depend on these hashes. A change needs a new format version."""

import pytest

# fmt: off
PINNED = [
    ("Cheap watches!",
     7761439507153411427,
     [2150938, 2355379, 3576239, 5666027, 8444597, 8550643, 8553482, 14050829]),
    ("Déjà vu",
     9397230868941543184,
     [1638058, 3018226, 12082603, 12896318, 14638148]),
    ("迷惑メール",
     15206919955241642100,
     [2982613, 4488612, 4919624, 5678152, 7198304, 7932289, 8039809, 8432549, 11291639, 11466203,
      11928341, 14727729, 15494696, 16043478]),
    ("ฟรีวันนี้",
     15550350444162877515,
     [166463, 178781, 1023462, 2927808, 3247451, 4081160, 4364354, 4445748, 5697074, 5927976,
      6723468, 6914872, 7741924, 9095563, 9729123, 9884986, 10220289, 10337385, 12803364, 13743697,
      14034234, 15153269, 15567738, 16025437]),
    ({"subject": "Hi", "headers": [("from", "ann@example.org"), ("received", "by mx")]},
     4694031360583328061,
     [3160593, 5959034, 6937249, 8480091, 8763560, 8875402, 11692510, 12773891, 13120262,
      13226065, 13571219, 13695111, 14983502, 15623018]),
]
# fmt: on


@pytest.mark.parametrize(("document", "fingerprint", "features"), PINNED)
def test_the_default_recipe_keeps_its_hashes(read, document, fingerprint, features):
    (row,) = read.table([document]).to_pylist()
    assert (row["fingerprint"], sorted(row["features"])) == (fingerprint, features)
