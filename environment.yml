# From a clone: conda env create --file environment.yml && conda activate sfhdask && jupyter lab
name: sfhdask
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.14
  - astropy-base>=7.2
  - bokeh>=3.8
  - cloudpickle>=3.1.2
  - contourpy>=1.4
  - cryptography>=50
  - dask>=2026.1.1
  - dask-jobqueue>=0.9
  - fsspec>=2026.9
  - google-crc32c>=1.8
  - h5py>=3.16
  - jinja2>=3.1.6
  - lazy-loader>=0.6
  - markupsafe>=3.0
  - matplotlib-base>=3.11
  - numba>=0.65
  - numcodecs>=0.16.5
  - numpy>=2.4
  - packaging>=25
  - pandas>=3.0
  - pillow>=12.3
  - platformdirs>=4.13
  - psutil>=7.2
  - pyarrow>=24
  - pydantic>=2.13
  - rich>=15
  - scikit-learn>=1.9
  - scipy>=1.18
  - threadpoolctl>=3.7
  - typer>=0.27
  - xarray>=2026.9
  - zarr>=3.3
  # JupyterLab, with Dask's dashboard in its side panel
  - jupyterlab>=4.6
  - dask-labextension>=7
  - jupyter-server-proxy>=4
  - pip
  - pip:
      - colossus>=1.4.2
      - --editable .
