"""The likelihood of a subject in a class, with its random effects integrated out. Each way to do that is a family.

So a mixed model is a mixture whose rows are subjects, and which may have a single class.
"""
