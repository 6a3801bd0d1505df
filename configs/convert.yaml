defaults:
  - dataset: file
  - _self_

id: null # the new Minari id, such as mine/clinic-v0
