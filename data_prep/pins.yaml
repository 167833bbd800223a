# pins_<name>/ for each person. The 15 people who are also in LFW are excluded.
format: 1
name: pins
credit: Pins Face Recognition
terms: no licence is stated
read: {reader: images, pattern: "pins_{person}/*", one_face: true}
leave_out:
  person: [
    Adriana_Lima, Avril Lavigne, Ben Affleck, Bill Gates, Christian Bale, Dwayne Johnson,
    Emma Watson, Gwyneth Paltrow, Johnny Depp, Keanu Reeves, Leonardo DiCaprio, Morgan Freeman,
    Robert De Niro, Robert Downey Jr, Tom Cruise
  ]
crop_box: [0.15, 0.06, 0.81, 0.92]
split: {by: person, val: 0, dev: 0.15, dev_limit: 2500}
