"""What users call: validation, attribute names, selection, saving and loading.

The estimators are written without scikit-learn, whose import would take longer than the command line's
whole run. `scikit` adds its base classes, and those are the classes that `emkit` exports.
"""
