# From a clone: conda env create --file environment.yml && conda activate sfhdask && jupyter lab
name: sfhdask
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12
  - astropy-base>=6.1
  - bokeh>=3.1
  - contourpy>=1.2
  - cryptography>=42
  - dask>=2025.7
  - dask-jobqueue>=0.9
  - fsspec>=2025.3
  - google-crc32c>=1.7.1
  - h5py>=3.11
  - jinja2>=3.1
  - lazy-loader>=0.4
  - markupsafe>=2
  - matplotlib-base>=3.9
  - numba>=0.61
  - numcodecs>=0.14
  - numpy>=2.0
  - pandas>=2.2
  - pillow>=10
  - platformdirs>=4
  - psutil>=5.9
  - pyarrow>=17
  - pydantic>=2.8
  - rich>=13
  - scikit-learn>=1.5
  - scipy>=1.13
  - threadpoolctl>=3.5
  - typer>=0.16
  - xarray>=2025.7
  - zarr>=3.1.6
  # JupyterLab, with Dask's dashboard in its side panel
  - jupyterlab>=4
  - dask-labextension>=7
  - jupyter-server-proxy>=4
  - pip
  - pip:
      - colossus>=1.3.6
      - --editable .
