# An evaluation dataset only. Its 68 landmarks follow the 3D jaw, even where it is occluded. No pose is dropped.
format: 1
name: aflw2000
credit: AFLW2000-3D (Zhu, Lei, Liu, Shi and Li, 2016; CASIA)
terms: non-commercial research only
get: http://www.cbsr.ia.ac.cn/users/xiangyuzhu/projects/3DDFA/main.htm
read: {reader: mat, files: 'image{:\d+}.mat', key: pt3d_68, fields: {split: val}}
scheme: ibug68
one_based: true
box_from_points: [0, 0, 0, 0]
exhaustive: false
groups: [yaw]
labelled_by: {landmarks: a 3D model fitted by CASIA, boxes: the extent of the points}
split: {sizes: {val: 2000}}
