# SOURCE contains AFW/, HELEN/, IBUG/ and LFPW/. The *_Flip directories are not read: training flips.
# Each source image is rendered at many poses, which share one split.
format: 1
name: 300w_lp
credit: 300W-LP (Zhu, Lei, Liu, Shi and Li, 2016; CASIA)
terms: non-commercial research only
get: http://www.cbsr.ia.ac.cn/users/xiangyuzhu/projects/3DDFA/main.htm
read:
  reader: mat
  files: '{:(?<!landmarks/)(?:AFW|HELEN|IBUG|LFPW)}/{photo:(?:AFW|HELEN|IBUG_image|LFPW_image_[a-z]+)_\d+}*.mat'
  key: pt2d
scheme: ibug68
one_based: true
box_from_points: [0, 0, 0, 0]
exhaustive: false
groups: [yaw]
labelled_by: {landmarks: a 3D model fitted by CASIA, boxes: the extent of the points}
split: {by: photo, val: 0.05}
