# The public API alone, as a user links it.
tfkiln_test(engine tfkiln)
