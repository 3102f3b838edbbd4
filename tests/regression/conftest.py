def pytest_addoption(parser):
    parser.addoption("--seeds", metavar="FIRST-LAST", help="seeds of the random regression")
