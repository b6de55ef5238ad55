"""`Model`: from a call to the Program that serves it, and back.

`base.Model` has all that does not depend on where a model came from. A kind of model, such as
`loaded.LoadedModel` or a jitted function, subclasses it and turns each call into a
`requests.Request`, which holds that kind's guards, its trace and the form of its result.
"""
