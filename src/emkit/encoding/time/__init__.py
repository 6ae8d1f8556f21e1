"""What puts the rows of a sequence in order, and which steps lie between them.

`finding` says which columns are times, `times` reads them, `calendar` counts the steps, and `ordering` moves the rows.
"""
