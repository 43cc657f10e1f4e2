"""Every op of docs/ops.md against TensorFlow, on seeded random cases.

Cases are declared in the cases_*.py files, with the tools of `table`. To check a machine that has only NumPy
and pytest, such as a GPU host, record TensorFlow's answers elsewhere and replay them there:

    cd tests/python && python -m differential.recording FOLDER [OP...]
    TFKILN_RECORDING=FOLDER pytest tests/python/differential -k cuda

TFKILN_SEED draws other cases.
"""
