from hashfed.tables import Table


def test_other_peoples_text_stays_text_in_a_terminal_and_in_a_spreadsheet():
    table = Table("", ["id", "score"], [("=cmd|x", -0.5), ("\x1b[2Jline\nbreak", 1)])
    assert table.csv().splitlines()[1] == "'=cmd|x,-0.5"
    assert "\x1b" not in table.text() and len(table.text().splitlines()) == 4
