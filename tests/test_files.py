import numpy as np
import pandas as pd
import pytest

import pyport as pp

CLEAN = "y,dose,site\n1.5,1,None\nNA,2,b c\n-2.25,,null\n"
EXPECTED = pd.DataFrame({"y": [1.5, np.nan, -2.25], "dose": [1, 2, np.nan], "site": ["None", "b c", "null"]})


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "Trial results, 2026\n\n" + CLEAN,
        "Trial results,,\n,,\n" + CLEAN.replace("\nNA", "\n\n,,\nNA") + ",,\n",
        '"","y","dose","site"\n"1",1.5,1,"None"\n"2",NA,2,"b c"\n"3",-2.25,NA,"null"\n',
        '"y" "dose" "site"\n"1" 1.5 1 "None"\n"2" NA 2 "b c"\n"3" -2.25 NA "null"\n',
        CLEAN.replace("\n", ",\n"),
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    (tmp_path / "DATA.CSV").write_bytes(text.encode())
    pd.testing.assert_frame_equal(pp.read(tmp_path / "DATA.CSV"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y,site\n1,Köln\n".encode("cp1252"), "--encoding"),
        (b'y,x\n"1,234",1\n"12,500",2\n', "decimal comma or a thousands"),
        (b"y,y\n1,2\n", "More than one column"),
        (b"y,x\n1,2\n1,2,3,4\n3,4\n", "line 3"),
        (b"", "as a table"),
    ],
)
def test_unreadable_files_name_the_cause(content, message, tmp_path):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(pp.DataError, match=message):
        pp.read(tmp_path / "data.csv")
