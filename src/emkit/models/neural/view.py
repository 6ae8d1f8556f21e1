from emkit.estimator import View
AutoencoderView=DiffusionView=View
