pytest_plugins = ["tests.support.service_fixtures"]
