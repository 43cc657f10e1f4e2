# Linked statically, so that a build with TFKILN_SANITIZE=thread needs nothing else.
tfkiln_test(threads tfkiln_engine)
